# 64-26-10, with 20 validation rows for every 60 that train. The text names no limit on epochs, and no scaling:
# on rows much longer than 1, first weights of up to 1 would saturate the units.
hear: recording
level: keep
augment: none
settings:
  hidden: 26
  first_weights: uniform
  epochs: 2000
  validation_share: 0.25
  patience: 120
  scale: unit
  class_weight: none
