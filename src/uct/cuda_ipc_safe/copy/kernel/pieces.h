/* SPDX-License-Identifier: BSD-3-Clause
 * The copy kernel's work, in C that a GPU and the host can both run.
 *
 * Pieces are cut into tiles, and each warp takes every so-manyth tile. No
 * thread waits for another, and none touches a byte outside a piece. After a
 * change here, run contrib/make-ptx.
 */
#ifndef CIS_PIECES_H
#define CIS_PIECES_H

#ifdef __CUDA_ARCH__
#define CIS_KERNEL_CODE static inline __attribute__((device, always_inline))
#define CIS_GLOBAL      __attribute__((address_space(1)))
#else
#define CIS_KERNEL_CODE static inline
#define CIS_GLOBAL
#endif

#define CIS_KERNEL_NAME "cis_copy"

enum {
    CIS_WARP_THREADS  = 32,
    CIS_BLOCK_THREADS = 256,
    CIS_BLOCK_WARPS   = CIS_BLOCK_THREADS / CIS_WARP_THREADS,
    CIS_TILE_BYTES    = 2048,
    /* What fits in the 4 KiB of parameters that every driver takes. */
    CIS_LAUNCH_PIECES = 170
};

typedef struct {
    unsigned long long dst;
    unsigned long long src;
    unsigned length; /* Not 0. */
    unsigned first_tile;
} cis_piece_t;

/* The kernel's one parameter. Only the pieces in use are passed. */
typedef struct {
    unsigned count;
    unsigned tiles;
    cis_piece_t pieces[CIS_LAUNCH_PIECES];
} cis_launch_t;

typedef unsigned char cis_word1_t;
typedef unsigned __attribute__((may_alias)) cis_word4_t;
typedef unsigned long long __attribute__((may_alias)) cis_word8_t;
typedef unsigned __attribute__((may_alias, vector_size(16))) cis_word16_t;

#define CIS_WORD(size, address, index)                                         \
    (((CIS_GLOBAL cis_word##size##_t *)(address))[index])

/* A thread loads four words before it stores one, because the rate over a link
 * is the bytes in flight per round trip. */
#define CIS_DEFINE_COPY(size)                                                  \
    CIS_KERNEL_CODE void cis_copy_words##size(unsigned long long dst,          \
                                              unsigned long long src,          \
                                              unsigned count, unsigned lane)   \
    {                                                                          \
        for (unsigned i = lane; i < count; i += 4 * CIS_WARP_THREADS) {        \
            const unsigned j     = i + CIS_WARP_THREADS;                       \
            const unsigned k     = j + CIS_WARP_THREADS;                       \
            const unsigned l     = k + CIS_WARP_THREADS;                       \
            cis_word##size##_t a = CIS_WORD(size, src, i), b = a, c = a,       \
                               d = a;                                          \
                                                                               \
            if (j < count) {                                                   \
                b = CIS_WORD(size, src, j);                                    \
            }                                                                  \
            if (k < count) {                                                   \
                c = CIS_WORD(size, src, k);                                    \
            }                                                                  \
            if (l < count) {                                                   \
                d = CIS_WORD(size, src, l);                                    \
            }                                                                  \
                                                                               \
            CIS_WORD(size, dst, i) = a;                                        \
            if (j < count) {                                                   \
                CIS_WORD(size, dst, j) = b;                                    \
            }                                                                  \
            if (k < count) {                                                   \
                CIS_WORD(size, dst, k) = c;                                    \
            }                                                                  \
            if (l < count) {                                                   \
                CIS_WORD(size, dst, l) = d;                                    \
            }                                                                  \
        }                                                                      \
    }

CIS_DEFINE_COPY(1)
CIS_DEFINE_COPY(4)
CIS_DEFINE_COPY(8)
CIS_DEFINE_COPY(16)

/* The logarithm of the widest word that can be aligned at both ends. */
CIS_KERNEL_CODE unsigned cis_word_shift(unsigned long long dst,
                                        unsigned long long src)
{
    const unsigned difference = (unsigned)(dst ^ src);

    if (difference & 3) {
        return 0;
    }

    if (difference & 4) {
        return 2;
    }

    return (difference & 8) ? 3 : 4;
}

CIS_KERNEL_CODE void cis_copy_tile(unsigned long long dst,
                                   unsigned long long src, unsigned length,
                                   unsigned lane)
{
    const unsigned shift = cis_word_shift(dst, src);
    const unsigned gap   = (0U - (unsigned)dst) & ((1U << shift) - 1);
    const unsigned head  = (gap < length) ? gap : length;
    const unsigned words = (length - head) >> shift;
    const unsigned tail  = head + (words << shift) + lane;

    if (shift == 4) {
        cis_copy_words16(dst + head, src + head, words, lane);
    } else if (shift == 3) {
        cis_copy_words8(dst + head, src + head, words, lane);
    } else if (shift == 2) {
        cis_copy_words4(dst + head, src + head, words, lane);
    } else {
        cis_copy_words1(dst, src, words, lane);
    }

    if (lane < head) {
        CIS_WORD(1, dst, lane) = CIS_WORD(1, src, lane);
    }

    if (tail < length) {
        CIS_WORD(1, dst, tail) = CIS_WORD(1, src, tail);
    }
}

CIS_KERNEL_CODE unsigned cis_piece_of(const cis_launch_t *launch, unsigned tile)
{
    unsigned low = 0, high = launch->count;

    while ((high - low) > 1) {
        const unsigned middle = (low + high) / 2;

        if (launch->pieces[middle].first_tile <= tile) {
            low = middle;
        } else {
            high = middle;
        }
    }

    return low;
}

/* All that one thread of a grid of so many blocks does. */
CIS_KERNEL_CODE void cis_copy_as_thread(const cis_launch_t *launch,
                                        unsigned blocks, unsigned block,
                                        unsigned thread)
{
    for (unsigned tile =
             (block * CIS_BLOCK_WARPS) + (thread / CIS_WARP_THREADS);
         tile < launch->tiles; tile += blocks * CIS_BLOCK_WARPS) {
        const cis_piece_t *piece = &launch->pieces[cis_piece_of(launch, tile)];
        const unsigned start     = (tile - piece->first_tile) * CIS_TILE_BYTES;
        const unsigned left      = piece->length - start;

        cis_copy_tile(piece->dst + start, piece->src + start,
                      (left < CIS_TILE_BYTES) ? left : (unsigned)CIS_TILE_BYTES,
                      thread % CIS_WARP_THREADS);
    }
}

#ifndef __CUDA_ARCH__
/* There must be room, and length must not be 0. */
static inline void cis_launch_add(cis_launch_t *launch, unsigned long long dst,
                                  unsigned long long src, unsigned length)
{
    const cis_piece_t piece = {dst, src, length, launch->tiles};

    launch->pieces[launch->count++] = piece;
    launch->tiles += ((length - 1) / CIS_TILE_BYTES) + 1;
}
#endif

#endif
