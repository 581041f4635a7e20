// Follows a kernel file, and lets Python call its kernels and learn their parameters' sizes.
#pragma once

namespace emulator {

template <class T> constexpr long pointee_size = 0;
template <class T> constexpr long pointee_size<T*> = sizeof(T);
template <> constexpr long pointee_size<void*> = 0;
template <> constexpr long pointee_size<const void*> = 0;

template <int... INDEX> struct Indices {};

// Every argument lies at the start of its own eight-byte slot.
template <class... Parameter, int... INDEX>
__attribute__((no_sanitize("thread"), noinline)) void call(void (*kernel)(Parameter...),
                                                           const Bits* slots, Indices<INDEX...>) {
  kernel(*(const Parameter*)&slots[INDEX]...);
}

template <class... Parameter>
void call(void (*kernel)(Parameter...), const Bits* slots) {
  call(kernel, slots, Indices<__integer_pack((int)sizeof...(Parameter))...>());
}

template <class... Parameter>
const long* pointee_sizes(void (*)(Parameter...)) {
  static constexpr long sizes[] = {pointee_size<Parameter>..., 0};
  return sizes;
}

}  // namespace emulator

#define EXPORT_KERNEL(name)                                                      \
  extern "C" EMULATOR_EXPORT void call_##name(const emulator::Bits* slots) {     \
    emulator::call(name, slots);                                                 \
  }                                                                              \
  extern "C" EMULATOR_EXPORT const long* pointee_sizes_##name() {                \
    return emulator::pointee_sizes(name);                                        \
  }

// The linker's marks around the module's image and, at its end, the zero-initialised data.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

extern "C" EMULATOR_EXPORT __attribute__((no_sanitize("thread"))) void module_bounds(char** bounds) {
  bounds[0] = __ehdr_start;
  bounds[1] = __bss_start;
  bounds[2] = _end;
}
