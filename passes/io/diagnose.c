/* What a file is that was taken for a model, and what to do about it. */
#include "common/files.h"
#include "common/text.h"
#include "passes/io/proto.h"

#define EXPORT_IT "export the model to ONNX"
#define DOWNLOAD_IT "download the raw file"

/* The first match wins. A safetensors file starts with a length, which can spell anything. */
static const struct {
    size_t offset;
    const char *magic, *kind, *remedy;
} signatures[] = {
    {7, "\0{\"", "a safetensors checkpoint", EXPORT_IT},
    {4, "TFL3", "a TensorFlow Lite model", "translate it with tf2onnx"},
    {4, "ORTM", "in ONNX Runtime's own format", "give the .onnx file that it was made from"},
    {0, "version https://git-lfs", "a Git LFS pointer", "run `git lfs pull`"},
    {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint or an .npz",
     "export a checkpoint with torch.onnx.export, and give samples with --samples"},
    {0, "\x93NUMPY", "a NumPy array", "give samples with --samples"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model", EXPORT_IT},
    {0, "GGUF", "a GGUF checkpoint", EXPORT_IT},
    {0, "\x80", "a Python pickle, such as a PyTorch checkpoint", EXPORT_IT},
    {0, "\x1F\x8B", "compressed with gzip", "unpack it"},
};

static bool has_at(kiln_bytes bytes, size_t offset, const char *magic)
{
    size_t length = 1 + strlen(magic + 1);
    return bytes.size_bytes >= offset + length && memcmp(bytes.data + offset, magic, length) == 0;
}

static bool is_text(kiln_bytes bytes)
{
    for (size_t i = 0; i < KILN_MIN(bytes.size_bytes, (size_t)256); i++)
        if (bytes.data[i] < '\t' || (bytes.data[i] > '\r' && bytes.data[i] < ' '))
            return false;
    return true;
}

static void explain(const char *kind, const char *remedy, kiln_error *err)
{
    kiln_fail(err, KILN_ERR_INPUT, "it is %s, not an ONNX model; %s", kind, remedy);
}

static void explain_text(kiln_bytes bytes, kiln_error *err)
{
    bytes = kiln_text_skip_mark(bytes);
    size_t start = 0;
    while (start < bytes.size_bytes && bytes.data[start] <= ' ')
        start++;
    const char *text = (const char *)bytes.data + start;
    size_t length = KILN_MIN(bytes.size_bytes - start, (size_t)60);
    if (memmem(text, length, "ir_version", 10) || memmem(text, length, "irVersion", 9))
        explain("ONNX written out as text", "load it and save it as .onnx with onnx.save", err);
    else if (has_at(bytes, start, "<") && !has_at(bytes, start, "<?xml"))
        explain("a saved web page", DOWNLOAD_IT, err);
    else
        kiln_fail(err, KILN_ERR_INPUT,
                  "it is text that starts '%.*s', not an ONNX model; " DOWNLOAD_IT
                  ", or " EXPORT_IT,
                  (int)length, text);
}

void kiln_diagnose_content(kiln_bytes bytes, kiln_error *err)
{
    for (size_t i = 0; i < KILN_COUNT(signatures); i++) {
        if (has_at(bytes, signatures[i].offset, signatures[i].magic)) {
            explain(signatures[i].kind, signatures[i].remedy, err);
            return;
        }
    }
    if (!bytes.size_bytes)
        kiln_fail(err, KILN_ERR_INPUT, "it is empty; download or export it again");
    else if (is_text(bytes))
        explain_text(bytes, err);
}

kiln_status kiln_diagnose_path(const char *path, kiln_error *err)
{
    if (kiln_path_is_folder(path))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "%s is a folder; name the .onnx file in it, or convert all its models "
                         "with `kiln batch`",
                         path);
    if (strstr(path, "://"))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "%s is an address, not a file; download it. `kiln convert` also takes "
                         "hf://OWNER/REPO/PATH",
                         path);
    return err->status;
}
