// A stub of the ESP32Servo library on an ESP32-C3, which prints each pin and pulse width.
//
// Quirk `usb_pins`: pins 18 and 19 are the USB lines, so attaching one disconnects the host.
// Quirk `coarse_timer`: the first `attach` resets the timer to 10 bits, or steps of 19.5 µs.
#include <cmath>

#include "Arduino.h"

struct Servo {
  int pin = 0;
  int timer_bits = 10;

  bool attached() { return pin; }

  void attach(int new_pin, int, int) {
    if (new_pin == 18 || new_pin == 19) exit(EXIT_FAILURE);
    if (!pin) timer_bits = 10;
    pin = new_pin;
  }

  void setTimerWidth(int bits) {
    if (bits > 14) exit(EXIT_FAILURE);  // the widest timer of a C3, S2 or S3
    timer_bits = bits;
  }

  void writeMicroseconds(int pulse_us) {
    double tick_us = 20000.0 / (1 << timer_bits);
    printf("%d %ld\n", pin, lround(floor(pulse_us / tick_us) * tick_us));
  }
};
