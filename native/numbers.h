// Reading a number that is all of a text, whatever the locale.
#pragma once

#include <charconv>
#include <string_view>
#include <version>

#ifndef __cpp_lib_to_chars
#include <cerrno>
#include <clocale>
#include <cmath>
#include <concepts>
#include <cstdlib>
#include <string>
#ifdef __APPLE__
#include <xlocale.h>
#endif
#endif

namespace feedframe {

template <class T>
bool parse(std::string_view text, T& value) {
  if (text.empty() || text.back() == ')') return false;  // from_chars would take "nan(anything)"
  auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && stop == text.data() + text.size();
}

#ifndef __cpp_lib_to_chars
// libc++, and so macOS, has no from_chars for floats. This takes the same texts.
template <std::floating_point T>
bool parse(std::string_view text, T& value) {
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  if (text.empty() || text[0] == '+' || text.find_first_of("xX( \t\n\v\f\r") != text.npos) return false;
  const std::string ended(text);
  char* stop;
  errno = 0;
  value = sizeof(T) == 4 ? strtof_l(ended.c_str(), &stop, plain) : strtod_l(ended.c_str(), &stop, plain);
  return stop == ended.c_str() + ended.size() && !(errno == ERANGE && (value == 0 || std::isinf(value)));
}
#endif

}  // namespace feedframe
