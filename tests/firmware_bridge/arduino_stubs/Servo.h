// A stub of the Servo library, which prints each pin and pulse width.
#include "Arduino.h"

struct Servo {
  int pin = 0;
  bool attached() { return pin; }
  void attach(int new_pin, int, int) { pin = new_pin; }
  void writeMicroseconds(int pulse_us) { printf("%d %d\n", pin, pulse_us); }
};
