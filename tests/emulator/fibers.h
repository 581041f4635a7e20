// Stacks that take turns on one host thread. swapcontext would make a system call per switch.
#pragma once
#include <string.h>
#include <sys/mman.h>

// Saves the callee-saved registers on the current stack, and takes them back from another.
extern "C" void switch_stack(void** save_to, void* resume_from);

#if defined(__x86_64__)
constexpr int FRAME_WORDS = 8, RETURN_ADDRESS_WORD = 6;
asm(R"(
  .text
  .globl switch_stack
  .hidden switch_stack
switch_stack:
  .irp saved, rbx, rbp, r12, r13, r14, r15
  push %\saved
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp saved, r15, r14, r13, r12, rbp, rbx
  pop %\saved
  .endr
  ret
)");
#elif defined(__aarch64__)
constexpr int FRAME_WORDS = 20, RETURN_ADDRESS_WORD = 1;
asm(R"(
  .macro each_saved_pair move
  \move x29, x30, [sp]
  \move x19, x20, [sp, 16]
  \move x21, x22, [sp, 32]
  \move x23, x24, [sp, 48]
  \move x25, x26, [sp, 64]
  \move x27, x28, [sp, 80]
  \move d8, d9, [sp, 96]
  \move d10, d11, [sp, 112]
  \move d12, d13, [sp, 128]
  \move d14, d15, [sp, 144]
  .endm
  .text
  .balign 4
  .globl switch_stack
  .hidden switch_stack
switch_stack:
  sub sp, sp, 160
  each_saved_pair stp
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  each_saved_pair ldp
  add sp, sp, 160
  ret
)");
#else
#error The emulator runs on x86-64 and AArch64.
#endif

constexpr long STACK_BYTES = 128 << 10;

// Returns the lowest address of a new stack, below which an overflow faults.
inline char* allocate_stack() {
  char* guard = (char*)mmap(nullptr, 2 * STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(guard + STACK_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE);
  return guard + STACK_BYTES;
}

// Returns what `switch_stack` needs to start `entry`. Offsets spread stacks over the cache's sets.
inline void* first_frame(char* stack, void (*entry)()) {
  const long offset = (long)stack / (2 * STACK_BYTES) % 128 * 256;
  void** frame = (void**)(stack + STACK_BYTES - offset) - FRAME_WORDS;
  memset(frame, 0, FRAME_WORDS * sizeof(void*));
  frame[RETURN_ADDRESS_WORD] = (void*)entry;
  return frame;
}
