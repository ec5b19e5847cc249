name: yanagi
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
