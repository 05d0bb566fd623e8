/* Converts a model through a broker.
 *
 *     cc convert.c $(pkg-config --cflags --libs kiln) -o convert
 *     ./convert tcp://127.0.0.1:7410 model.onnx samples.npz model.int8.onnx
 */
#include <kiln.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc != 5) {
        fprintf(stderr, "usage: %s ENDPOINT MODEL SAMPLES OUT\n", argv[0]);
        return KILN_BAD_INPUT;
    }
    const char *settings[] = {"precision", "int8", "goal", "size", "samples", argv[3], NULL};

    kiln_client *client;
    kiln_job_id job;
    kiln_result result = kiln_client_open(argv[1], NULL, NULL, &client);
    if (result == KILN_SUCCESS)
        result = kiln_client_submit(client, argv[2], settings, &job);
    if (result == KILN_SUCCESS)
        result = kiln_client_wait(client, job.text);
    if (result == KILN_SUCCESS)
        result = kiln_client_fetch(client, job.text, argv[4], NULL);

    if (result == KILN_SUCCESS)
        printf("job %s wrote %s\n", job.text, argv[4]);
    else
        fprintf(stderr, "%s\n", kiln_client_error(client));
    kiln_client_close(client);
    return (int)result;
}
