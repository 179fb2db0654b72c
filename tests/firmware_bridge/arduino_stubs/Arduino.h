// A stub of the Arduino core, to run a sketch on a PC. The serial port is stdin and stdout.
#include <cstdio>
#include <cstdlib>

#define constrain(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))

struct {
  void begin(long) {}
  void println(const char *text) { puts(text); }
  bool available() { return ungetc(getchar(), stdin) != EOF; }
  int read() { return getchar(); }
} Serial;

void setup();
void loop();

int main() {
  setup();
  loop();
}
