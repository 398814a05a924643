/* Usage: seeded ROUNDS FILE...  Runs target.c on so many damaged copies of the files, the same ones each time. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern size_t decoded;
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static uint32_t below(size_t bound)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % bound;
}

int main(int count, char **arguments)
{
    static uint8_t sound[1 << 16];
    const size_t rounds = strtoul(arguments[1], NULL, 10) / (count - 2);
    for (int number = 2; number < count; number++) {
        FILE *file = fopen(arguments[number], "rb");
        const size_t whole = fread(sound, 1, sizeof sound, file);
        fclose(file);
        for (size_t round = 0; round < rounds; round++) {
            const size_t size = below(10) ? whole : 9 + below(whole - 9);
            uint8_t *data = memcpy(malloc(size), sound, size); /* of just that size, so that reading past it shows */
            for (int n = 0; n < 8; n++)
                data[n] = below(256);
            for (int left = below(4); left; left--)
                data[below(size)] = below(256);
            LLVMFuzzerTestOneInput(data, size);
            free(data);
        }
    }
    printf("%zu inputs, of which %zu decoded.\n", rounds * (count - 2), decoded);
    return decoded < rounds; /* then little has been tested */
}
