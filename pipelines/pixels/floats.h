/* Writing a row of pixels into a batch: as the bytes that they are, or scaled and shifted into floats. */

#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2,f16c")))
#define INLINE static inline __attribute__((always_inline))

enum form { FLOAT32, FLOAT16, BFLOAT16, BYTES };

struct output {
    char *next;
    enum form form;
    int channels;
    float scales[28], shifts[28]; /* 24 values hold whole pixels of one to four channels, from any channel on */
};

static size_t size_of(enum form form) { return form == BYTES ? 1 : form == FLOAT32 ? 4 : 2; }

/* `constants` has a scale for each channel, and then a shift for each. */
static struct output output_to(void *memory, enum form form, const float *constants, int channels)
{
    struct output output = {memory, form, channels, {0}, {0}};
    for (int lane = 0, channel = 0; form != BYTES && lane < 28; lane++, channel = channel + 1 < channels ? channel + 1 : 0) {
        output.scales[lane] = constants[channel];
        output.shifts[lane] = constants[channels + channel];
    }
    return output;
}

/* Eight floats as halves, rounded to the nearest even. */
AVX2 INLINE __m128i halved(__m256 values, enum form form)
{
    if (form == FLOAT16)
        return _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_srli_epi32(_mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF))), 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

AVX2 INLINE void store_one(char *out, float value, enum form form)
{
    const uint16_t half = (uint16_t)_mm_cvtsi128_si32(halved(_mm256_set1_ps(value), form));
    form == FLOAT32 ? memcpy(out, &value, 4) : memcpy(out, &half, 2);
}

/* A float batch is far larger than the CPU's caches. An ordinary store reads each cache line from memory before it
 * overwrites it. Streaming stores skip that read, and leave the caches to the decoder. But on the Xeons of the Skylake
 * family they are slow: there, ordinary stores whose lines are fetched ahead write half as much again. */
static int streaming_is_slow(void)
{
    return __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake");
}

AVX2 INLINE void convert(const uint8_t *in, size_t count, const struct output *to, enum form form, int streaming)
{
    char *const out = to->next;
    const size_t size = size_of(form);
    size_t i = 0;
    for (; i < count && (uintptr_t)(out + i * size) % 32; i++)
        store_one(out + i * size, in[i] * to->scales[i % 24] + to->shifts[i % 24], form);

    __m256 scales[3], shifts[3];
    for (int part = 0, first = i ? (int)(i % to->channels) : 0; part < 3; part++) {
        scales[part] = _mm256_loadu_ps(to->scales + first + 8 * part);
        shifts[part] = _mm256_loadu_ps(to->shifts + first + 8 * part);
    }
    while (i + 24 <= count) {
        for (int part = 0; part < 3; part++, i += 8) {
            __m256 values = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(in + i))));
            values = _mm256_add_ps(_mm256_mul_ps(values, scales[part]), shifts[part]);
            if (!streaming && part != 1)
                __builtin_prefetch(out + i * size + 2048);
            if (form == FLOAT32 && streaming)
                _mm256_stream_ps((float *)out + i, values);
            else if (form == FLOAT32)
                _mm256_store_ps((float *)out + i, values);
            else if (streaming)
                _mm_stream_si128((__m128i *)(out + i * 2), halved(values, form));
            else
                _mm_store_si128((__m128i *)(out + i * 2), halved(values, form));
        }
    }
    for (; i < count; i++)
        store_one(out + i * size, in[i] * to->scales[i % 24] + to->shifts[i % 24], form);
}

/* `count` bytes of whole pixels. After the last ones, call `_mm_sfence`. */
AVX2 static void write_pixels(const uint8_t *in, size_t count, struct output *to)
{
    if (to->form == BYTES)
        memcpy(to->next, in, count);
    else if (to->form != FLOAT32)
        convert(in, count, to, to->form, !streaming_is_slow());
    else if (streaming_is_slow())
        convert(in, count, to, FLOAT32, 0);
    else
        convert(in, count, to, FLOAT32, 1);
    to->next += count * size_of(to->form);
}
