// Assertions and named cases for the native tests.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

namespace hl::test {

[[noreturn]] inline void fail(const char* file, int line, const std::string& what) {
  fprintf(stderr, "%s:%d: failed: %s\n", file, line, what.c_str());
  _Exit(1);
}

inline void check_equal(const char* file, int line, const char* what, int64_t a, int64_t b) {
  if (a != b) fail(file, line, what + (": " + std::to_string(a) + " != " + std::to_string(b)));
}

inline std::map<std::string, void (*)()> cases;

}  // namespace hl::test

#define CHECK(...) ((__VA_ARGS__) ? void() : hl::test::fail(__FILE__, __LINE__, #__VA_ARGS__))
#define CHECK_EQ(a, b) hl::test::check_equal(__FILE__, __LINE__, #a " == " #b, a, b)

#define TEST(name)                                                           \
  void name();                                                               \
  const bool name##_is_listed = hl::test::cases.emplace(#name, name).second; \
  void name()
