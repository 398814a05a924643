/* The Huffman stage of a baseline JPEG with one scan and no restart markers.
 *
 * It is half of the time that libjpeg-turbo takes, mostly in branches that cannot be predicted: is the buffer low, is
 * this byte stuffed, is the code long. Here the stuffing is taken out first, the buffer is refilled without asking,
 * and one lookup covers a code and its value's bits. Whatever is irregular makes it return 0. */

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define LOOKAHEAD 11
#define END_OF_BLOCK 64
#define LAST_LEAP 128
/* More than one MCU can consume: ten blocks of 64 symbols of at most 27 bits. The end is checked between MCUs. */
#define PADDING 2560

struct symbol {
    uint8_t bits;    /* of the code and the value together; 0 where the code is longer than LOOKAHEAD, or is none */
    uint8_t advance; /* in coefficients */
    uint16_t mask;   /* of the value */
};

/* Several AC symbols at once, for a block whose values are not wanted. */
struct leap {
    uint8_t bits;    /* 0 where the first code is longer than LOOKAHEAD, or is none */
    uint8_t advance; /* in coefficients, plus LAST_LEAP if the block's end follows them */
};

struct table {
    struct leap leaps[1 << LOOKAHEAD];
    struct symbol short_codes[1 << LOOKAHEAD], by_number[256];
    int32_t limit[17], offset[17]; /* by length: the first code that is too large, and code + offset = its number */
    uint8_t counts[17], values[256], ready, has_leaps; /* what it was made from; most files have the same tables */
};

struct scan {
    struct table tables[2][NUM_HUFF_TBLS]; /* DC, then AC */
    uint8_t *start;
    const uint8_t *next;
    size_t size, room;
    uint64_t buffer; /* its highest `held` bits come next */
    unsigned held, dc[MAX_COMPS_IN_SCAN];
    int ends_the_file;
};

static const uint8_t ZIGZAG[64] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
};

static int make_table(struct table *table, const JHUFF_TBL *given, int ac)
{
    if (!given)
        return 0;
    if (table->ready && !memcmp(table->counts, given->bits, 17) && !memcmp(table->values, given->huffval, 256))
        return 1;
    memset(table, 0, sizeof *table);
    for (int length = 1, code = 0, number = 0; length <= 16; length++, code <<= 1) {
        table->offset[length] = number - code;
        for (int n = 0; n < given->bits[length]; n++, code++, number++) {
            if (number >= 256 || code >> length)
                return 0;
            const int value = given->huffval[number], size = ac ? value & 15 : value;
            const int advance = !ac ? 0 : size || value == 0xF0 ? (value >> 4) + 1 : END_OF_BLOCK;
            if (size > 11)
                continue;
            table->by_number[number] = (struct symbol){length + size, advance, (1 << size) - 1};
            for (int rest = 0; length <= LOOKAHEAD && rest < 1 << (LOOKAHEAD - length); rest++)
                table->short_codes[code << (LOOKAHEAD - length) | rest] = table->by_number[number];
        }
        table->limit[length] = code;
    }
    memcpy(table->counts, given->bits, 17);
    memcpy(table->values, given->huffval, 256);
    return table->ready = 1;
}

/* A leap takes symbols as long as the next one's code lies within the bits that are looked at. Its value need not. */
static void make_leaps(struct table *table)
{
    const unsigned all = (1 << LOOKAHEAD) - 1;
    for (unsigned ahead = 0; ahead <= all; ahead++) {
        struct leap leap = {0, 0};
        while (leap.bits < LOOKAHEAD && leap.advance < 32) {
            const struct symbol next = table->short_codes[ahead << leap.bits & all];
            if (!next.bits || leap.bits + next.bits - __builtin_popcount(next.mask) > LOOKAHEAD)
                break;
            leap.bits += next.bits;
            leap.advance += next.advance == END_OF_BLOCK ? LAST_LEAP : next.advance;
        }
        table->leaps[ahead] = leap;
    }
    table->has_leaps = 1;
}

/* Copies the scan's bytes, without the zero that follows each 0xFF, up to the marker that ends them. */
static int unstuff(struct scan *scan, const uint8_t *data, size_t size)
{
    if (scan->room < size + PADDING) {
        free(scan->start);
        scan->room = (scan->start = malloc(2 * size + PADDING)) ? 2 * size + PADDING : 0;
        if (!scan->room)
            return 0;
    }
    uint8_t *out = scan->start;
    for (const uint8_t *end = data + size, *mark; (mark = memchr(data, 0xFF, end - data)) && mark + 1 < end;) {
        const size_t length = mark - data + !mark[1];
        out = (uint8_t *)memcpy(out, data, length) + length;
        data = mark + 2;
        if (mark[1]) {
            memset(out, 0, PADDING);
            scan->size = out - scan->start;
            scan->ends_the_file = mark[1] == JPEG_EOI;
            return mark[1] != 0xFF;
        }
    }
    return 0;
}

/* To be called after jpeg_start_decompress. */
static int begin_scan(struct scan *scan, j_decompress_ptr decoder)
{
    if (decoder->restart_interval || decoder->Ss || decoder->Se != 63)
        return 0;
    for (int n = 0; n < decoder->comps_in_scan; n++) {
        const unsigned dc = decoder->cur_comp_info[n]->dc_tbl_no, ac = decoder->cur_comp_info[n]->ac_tbl_no;
        if (dc >= NUM_HUFF_TBLS || !make_table(&scan->tables[0][dc], decoder->dc_huff_tbl_ptrs[dc], 0) ||
            ac >= NUM_HUFF_TBLS || !make_table(&scan->tables[1][ac], decoder->ac_huff_tbl_ptrs[ac], 1))
            return 0;
        scan->dc[n] = 0;
    }
    const int found = unstuff(scan, decoder->src->next_input_byte, decoder->src->bytes_in_buffer);
    scan->next = scan->start, scan->buffer = scan->held = 0;
    return found;
}

static ptrdiff_t bits_left(const struct scan *scan) { return 8 * (scan->start + scan->size - scan->next) + scan->held; }

static struct symbol long_code(const struct table *table, uint64_t buffer)
{
    for (int length = 1; length <= 16; length++) {
        const int32_t code = buffer >> (64 - length);
        if (code < table->limit[length])
            return table->by_number[(code + table->offset[length]) & 255];
    }
    return (struct symbol){0};
}

/* Leaves 56 bits or more in the buffer. */
#define REFILL()                                                                                                       \
    do {                                                                                                               \
        uint64_t word;                                                                                                 \
        memcpy(&word, next, 8);                                                                                        \
        buffer |= __builtin_bswap64(word) >> held;                                                                     \
        next += (63 - held) >> 3;                                                                                      \
        held |= 56;                                                                                                    \
    } while (0)

/* The lookup comes before the refill, and so need not wait for it: the last symbol has left 29 bits or more. */
#define READ_SYMBOL(table)                                                                                             \
    do {                                                                                                               \
        symbol = (table)->short_codes[buffer >> (64 - LOOKAHEAD)];                                                     \
        REFILL();                                                                                                      \
        if (__builtin_expect(!symbol.bits, 0) && !(symbol = long_code(table, buffer)).bits)                            \
            return 0;                                                                                                  \
        value = buffer >> (64 - symbol.bits) & symbol.mask;                                                            \
        value -= (2 * value - symbol.mask) >> 31 & symbol.mask; /* the lower half stands for negative numbers */       \
        buffer <<= symbol.bits;                                                                                        \
        held -= symbol.bits;                                                                                           \
    } while (0)

/* `blocks` have been zeroed. */
static inline __attribute__((always_inline)) int read_mcu(struct scan *scan, j_decompress_ptr decoder, JBLOCKROW *blocks)
{
    const uint8_t *next = scan->next;
    uint64_t buffer = scan->buffer;
    unsigned held = scan->held;
    struct symbol symbol;
    int value;
    REFILL();
    for (int n = 0; n < decoder->blocks_in_MCU; n++) {
        const int component = decoder->MCU_membership[n];
        const struct table *dc = &scan->tables[0][decoder->cur_comp_info[component]->dc_tbl_no];
        const struct table *ac = &scan->tables[1][decoder->cur_comp_info[component]->ac_tbl_no];
        JCOEF *block = *blocks[n];
        READ_SYMBOL(dc);
        scan->dc[component] += value;
        block[0] = (JCOEF)scan->dc[component];
        for (int place = 0; place < 63;) {
            READ_SYMBOL(ac);
            if ((place += symbol.advance) > 63) {
                if (symbol.advance != END_OF_BLOCK)
                    return 0;
            } else
                block[ZIGZAG[place]] = (JCOEF)value;
        }
    }
    scan->next = next, scan->buffer = buffer, scan->held = held;
    return bits_left(scan) >= 0;
}

/* As `read_mcu`, but it keeps only the DC values, on which later blocks build. */
static inline __attribute__((always_inline)) int pass_mcu(struct scan *scan, j_decompress_ptr decoder)
{
    const uint8_t *next = scan->next;
    uint64_t buffer = scan->buffer;
    unsigned held = scan->held;
    struct symbol symbol;
    int value;
    REFILL();
    for (int n = 0; n < decoder->blocks_in_MCU; n++) {
        const int component = decoder->MCU_membership[n];
        const struct table *dc = &scan->tables[0][decoder->cur_comp_info[component]->dc_tbl_no];
        struct table *ac = &scan->tables[1][decoder->cur_comp_info[component]->ac_tbl_no];
        if (!ac->has_leaps)
            make_leaps(ac);
        READ_SYMBOL(dc);
        scan->dc[component] += value;
        for (int place = 0; place < 63;) {
            const struct leap leap = ac->leaps[buffer >> (64 - LOOKAHEAD)];
            /* A full block has no symbol for its end, so near the end the symbols are read one by one. */
            if (__builtin_expect(leap.bits && place + (leap.advance & ~LAST_LEAP) < 63, 1)) {
                REFILL();
                buffer <<= leap.bits;
                held -= leap.bits;
                place += leap.advance;
                continue;
            }
            READ_SYMBOL(ac);
            if ((place += symbol.advance) > 63 && symbol.advance != END_OF_BLOCK)
                return 0;
        }
    }
    scan->next = next, scan->buffer = buffer, scan->held = held;
    return bits_left(scan) >= 0;
}
