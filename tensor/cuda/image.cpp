// The compiled kernel, as bytes in the program.
asm(R"(
  .pushsection .rodata
  .balign 64
  .globl fedring_kernel_image
  .hidden fedring_kernel_image
fedring_kernel_image:
  .incbin "fedring_kernel.fatbin"
  .popsection
)");
