/* SPDX-License-Identifier: BSD-3-Clause
 * An MPI program for test-stock.sh that works with any transport. */

#include <cuda.h>
#include <mpi.h>

#include <stdio.h>
#include <stdlib.h>

#define RANKS 2
#define PIECE (1 << 20)

static unsigned char host[RANKS][PIECE];

static void require(int status, const char *what)
{
    if (status != 0) {
        fprintf(stderr, "alltoall: %s failed: %d\n", what, status);
        exit(EXIT_FAILURE);
    }
}

static unsigned char byte_at(int from, int to, int index)
{
    return (unsigned char)((index % 251) + (16 * from) + to);
}

int main(int argc, char **argv)
{
    int rank, ranks, wrong = 0;
    CUdeviceptr sent, received;
    CUcontext ctx;

    require(cuInit(0) || cuDevicePrimaryCtxRetain(&ctx, 0) ||
                cuCtxSetCurrent(ctx) || cuMemAlloc(&sent, sizeof(host)) ||
                cuMemAlloc(&received, sizeof(host)),
            "setting up CUDA");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(ranks != RANKS, "counting two ranks");

    for (int i = 0; i < RANKS * PIECE; i++) {
        host[i / PIECE][i % PIECE] = byte_at(rank, i / PIECE, i % PIECE);
    }

    require((int)cuMemcpyHtoD(sent, host, sizeof(host)), "upload");
    MPI_Alltoall((void *)sent, PIECE, MPI_BYTE, (void *)received, PIECE,
                 MPI_BYTE, MPI_COMM_WORLD);
    require((int)cuMemcpyDtoH(host, received, sizeof(host)), "download");
    for (int i = 0; i < RANKS * PIECE; i++) {
        wrong +=
            host[i / PIECE][i % PIECE] != byte_at(i / PIECE, rank, i % PIECE);
    }

    require(wrong, "comparing bytes");
    return MPI_Finalize();
}
