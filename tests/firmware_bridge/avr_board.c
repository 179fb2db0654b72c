// Runs an Uno's firmware in simavr, no faster than real time, with its UART on standard input
// (a pty). Prints "pulse PIN START_US WIDTH_US" for every pulse on pins 9 and 10.
#include <fcntl.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <stdio.h>
#include <unistd.h>

enum {
  CYCLES_PER_US = 16,
  BYTE_INTERVAL_US = 100,  // one simulation step, which passes at most one byte to the UART
  STEPS_PER_SLEEP = 10,
  PORT_B_FIRST_PIN = 8,
  PAN_PIN = 9,
  TILT_PIN = 10,
};
static avr_t *avr;

static void forward_uart_byte(avr_irq_t *irq, uint32_t value, void *unused) {
  unsigned char byte = value;
  if (write(STDIN_FILENO, &byte, 1) < 0) return;
}

static void record_pin_edge(avr_irq_t *irq, uint32_t level, void *pin_number) {
  static double rising_edge_us[TILT_PIN + 1];
  long pin = (long)pin_number;
  double now_us = (double)avr->cycle / CYCLES_PER_US;
  if (level) {
    rising_edge_us[pin] = now_us;
  } else if (rising_edge_us[pin]) {
    printf("pulse %ld %.2f %.2f\n", pin, rising_edge_us[pin], now_us - rising_edge_us[pin]);
  }
}

static avr_irq_t *get_uart_irq(int index) {
  return avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), index);
}

int main(int argc, char **argv) {
  elf_firmware_t firmware = {0};
  if (argc != 2 || elf_read_firmware(argv[1], &firmware)) return 1;
  avr = avr_make_mcu_by_name("atmega328p");
  avr_init(avr);
  firmware.frequency = CYCLES_PER_US * 1000000;
  avr_load_firmware(avr, &firmware);
  uint32_t uart_flags = 0;
  avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &uart_flags);
  avr_irq_register_notify(get_uart_irq(UART_IRQ_OUTPUT), forward_uart_byte, 0);
  for (long pin = PAN_PIN; pin <= TILT_PIN; pin++) {
    avr_irq_t *pin_irq = avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('B'), pin - PORT_B_FIRST_PIN);
    avr_irq_register_notify(pin_irq, record_pin_edge, (void *)pin);
  }
  setvbuf(stdout, NULL, _IOLBF, 0);
  fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK);
  for (long step = 1;; step++) {
    while (avr->cycle < step * BYTE_INTERVAL_US * CYCLES_PER_US) {
      if (avr_run(avr) == cpu_Crashed) return 1;
    }
    unsigned char byte;
    if (read(STDIN_FILENO, &byte, 1) == 1) avr_raise_irq(get_uart_irq(UART_IRQ_INPUT), byte);
    if (step % STEPS_PER_SLEEP == 0) usleep(STEPS_PER_SLEEP * BYTE_INTERVAL_US);
  }
}
