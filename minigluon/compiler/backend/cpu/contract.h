/* Lets `sum += a * b` be one fused instruction in the file that includes this first. Products need
   that for their speed; all other code is compiled without. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT ON
#else
#pragma GCC optimize("fp-contract=fast", "no-strict-aliasing", "wrapv")
#endif
