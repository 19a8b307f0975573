// For check_windows.sh only. torch is built by MSVC and cannot catch what GCC throws, so an
// exception that finds no handler is thrown again by MSVC's own runtime.

#include <windows.h>

#include <exception>
#include <stdexcept>

namespace {

constexpr DWORD kGccThrow = 0x20474343;

// Lets the throw return, which makes it call std::terminate.
LONG WINAPI resume_gcc_throw(EXCEPTION_POINTERS* event) {
  return event->ExceptionRecord->ExceptionCode == kGccThrow ? EXCEPTION_CONTINUE_EXECUTION
                                                            : EXCEPTION_CONTINUE_SEARCH;
}

void throw_through(const char* function, const char* message) {
  void* address = reinterpret_cast<void*>(GetProcAddress(LoadLibraryA("msvcp140.dll"), function));
  reinterpret_cast<void (*)(const char*)>(address)(message);
}

void throw_as_msvc() {
  try {
    throw;
  } catch (const std::invalid_argument& error) {
    throw_through("?_Xinvalid_argument@std@@YAXPEBD@Z", error.what());
  } catch (const std::exception& error) {
    throw_through("?_Xruntime_error@std@@YAXPEBD@Z", error.what());
  }
}

[[maybe_unused]] const auto former_filter = SetUnhandledExceptionFilter(resume_gcc_throw);
[[maybe_unused]] const auto former_handler = std::set_terminate(throw_as_msvc);

}  // namespace
