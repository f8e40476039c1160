// Runs the case that is named, or all of them. Each is printed before it starts.
#include "check.h"

int main(int argc, char** argv) {
  int ran = 0;
  for (const auto& [name, run] : hl::test::cases) {
    if (argc > 1 && name != argv[1]) continue;
    printf("%s\n", name.c_str());
    fflush(stdout);
    run();
    ran++;
  }
  CHECK(ran > 0);
}
