/* convert and submit: the commands that start jobs. */
#include <stdio.h>

#include "clients/cli/custom_ops.h"
#include "clients/cli/delivery.h"
#include "clients/cli/order.h"
#include "clients/cli/signals.h"

static kiln_outputs plan_outputs(const kiln_arguments *arguments, const kiln_order *order,
                                 kiln_precision precision)
{
    const char *name = kiln_precision_names[precision];
    kiln_outputs outputs = kiln_outputs_read(arguments, order->precisions.count > 1 ? name : NULL);
    if (!outputs.paths[KILN_OUTPUT_MODEL])
        kiln_outputs_set_default(&outputs, KILN_OUTPUT_MODEL, NULL,
                                 kiln_field_text(order->parcel.spec, "name"), name);
    if (kiln_files_make_a_folder(order->parcel.spec))
        kiln_outputs_expect_folder(&outputs);
    kiln_order_describe(order, &outputs);
    return outputs;
}

static kiln_status check_provable(const kiln_arguments *arguments, const kiln_order *order,
                                  kiln_error *err)
{
    return kiln_job_check_provable(&order->options, kiln_argument(arguments, "samples"), err);
}

static kiln_status prepare(const kiln_arguments *arguments, kiln_order *order, kiln_error *err)
{
    KILN_TRY(kiln_order_read(arguments, order, err));
    return kiln_order_pack(order, arguments, arguments->operands.items[0], err);
}

static kiln_status check_outputs(const kiln_arguments *arguments, const kiln_order *order,
                                 kiln_error *err)
{
    KILN_EACH (precision, order->precisions) {
        kiln_outputs outputs = plan_outputs(arguments, order, *precision);
        kiln_status status = kiln_outputs_check(&outputs, err);
        kiln_outputs_free(&outputs);
        KILN_TRY(status);
    }
    return KILN_OK;
}

/* A job that fails is reported here, and the next precision still gets its turn. */
static kiln_status convert_each(const kiln_arguments *arguments, kiln_order *order,
                                kiln_service *service, int *worst_exit, kiln_error *err)
{
    KILN_EACH (precision, order->precisions) {
        kiln_progress progress = {.is_quiet = kiln_argument(arguments, "quiet"),
                                  .keeps_long_search = true};
        json_t *view;
        KILN_TRY(kiln_order_run(order, service, *precision, &progress, &view, err));

        int exit_status = KILN_EXIT_OK;
        kiln_outputs outputs = plan_outputs(arguments, order, *precision);
        if (kiln_deliver_aloud(kiln_service_connection(service), view, &outputs, &exit_status,
                               err) != KILN_OK)
            exit_status = kiln_command_fail(err);
        *worst_exit = KILN_MAX(*worst_exit, exit_status);
        kiln_outputs_free(&outputs);
        json_decref(view);
        if (kiln_signals_were_one_interrupt())
            break;
    }
    return KILN_OK;
}

static int convert(const kiln_arguments *arguments)
{
    kiln_error err;
    kiln_order order;
    kiln_service *service = NULL;
    int exit_status = KILN_EXIT_OK;
    if (prepare(arguments, &order, &err) != KILN_OK ||
        check_outputs(arguments, &order, &err) != KILN_OK ||
        check_provable(arguments, &order, &err) != KILN_OK ||
        kiln_service_open(arguments, KILN_SERVICE_ANY, &service, &err) != KILN_OK ||
        convert_each(arguments, &order, service, &exit_status, &err) != KILN_OK)
        exit_status = kiln_command_fail(&err);
    kiln_service_destroy(service);
    kiln_order_free(&order);
    kiln_signals_pass_on();
    return exit_status;
}

static kiln_status submit_each(kiln_order *order, kiln_connection *connection, kiln_error *err)
{
    KILN_EACH (precision, order->precisions) {
        json_t *view;
        KILN_TRY(kiln_order_submit(order, connection, *precision, &view, err));
        puts(kiln_field_text(view, "job"));
        kiln_progress_warn_if_stranded(view);
        json_decref(view);
    }
    return KILN_OK;
}

static int submit(const kiln_arguments *arguments)
{
    kiln_error err;
    kiln_order order;
    kiln_service *service = NULL;
    int exit_status = KILN_EXIT_OK;
    if (prepare(arguments, &order, &err) != KILN_OK ||
        check_provable(arguments, &order, &err) != KILN_OK ||
        kiln_service_open(arguments, KILN_SERVICE_NAMED, &service, &err) != KILN_OK ||
        submit_each(&order, kiln_service_connection(service), &err) != KILN_OK)
        exit_status = kiln_command_fail(&err);
    kiln_service_destroy(service);
    kiln_order_free(&order);
    kiln_signals_pass_on();
    return exit_status;
}

const kiln_command kiln_convert_command = {
    .name = "convert",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Convert a model, verify it and time it",
    .examples =
        "kiln convert model.onnx --samples samples.npz -o model.int8.onnx --html report.html\n"
        "kiln convert model.onnx --precision int8,fp16 --max-error 0.02 --samples samples/\n"
        "kiln convert hf://cross-encoder/ms-marco-MiniLM-L6-v2 --samples pairs.tsv -o reranker/\n"
        "kiln convert ./my-finetuned-vit --samples photos/ -o vit/\n",
    .flags = {kiln_model_output_flags, kiln_report_output_flags, kiln_order_flags,
              kiln_service_flags, kiln_custom_ops_flags},
    .takes_job_options = true,
    .run = convert,
};

const kiln_command kiln_submit_command = {
    .name = "submit",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Queue a conversion, and print its job's id once that is durable",
    .examples =
        "job=$(kiln submit model.onnx --samples samples.npz --broker tcp://127.0.0.1:7410)\n",
    .flags = {kiln_order_flags, kiln_service_flags},
    .takes_job_options = true,
    .run = submit,
};
