/* Stands in for NVIDIA's driver under a scheduler: card 0 is whichever $FAKE_CARD names. */
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

EXPORT int cuDeviceGet(int *device, int index)
{
    *device = index;
    return 0;
}

EXPORT int cuDeviceGetUuid_v2(char *uuid, int device)
{
    const char *card = getenv("FAKE_CARD");
    if (device != 0 || !card)
        return 1;
    memcpy(uuid, card, strnlen(card, 16));
    return 0;
}
