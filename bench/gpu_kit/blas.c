/* The two functions of MKL that conda-forge's libggml-blas calls, done by oneDNN. MKL alone is three times the kit's
 * size. Only llama.cpp multiplies with these, and it always passes rows. */
#include <dnnl.h>
#include <omp.h>
#include <stdlib.h>

enum { ROW_MAJOR = 101, NOT_TRANSPOSED = 111 };

void MKL_Set_Num_Threads(int count);
void cblas_sgemm(int layout, int a_form, int b_form, int rows, int columns, int depth, float alpha, const float *a,
                 int a_stride, const float *b, int b_stride, float beta, float *c, int c_stride);

static _Thread_local int threads = 1;

void MKL_Set_Num_Threads(int count) {
    threads = count;
}

void cblas_sgemm(int layout, int a_form, int b_form, int rows, int columns, int depth, float alpha, const float *a,
                 int a_stride, const float *b, int b_stride, float beta, float *c, int c_stride) {
    int usual = omp_get_max_threads();
    omp_set_num_threads(threads);
    if (layout != ROW_MAJOR ||
        dnnl_sgemm(a_form == NOT_TRANSPOSED ? 'N' : 'T', b_form == NOT_TRANSPOSED ? 'N' : 'T', rows, columns, depth,
                   alpha, a, a_stride, b, b_stride, beta, c, c_stride) != dnnl_success)
        abort();
    omp_set_num_threads(usual);
}
