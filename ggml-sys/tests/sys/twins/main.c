int ggml_sum(void);
int grs_ggml_sum(void);

int main(void) { return !(ggml_sum() == 1112 && grs_ggml_sum() == 2423); }
