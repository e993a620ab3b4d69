# Kwasniewska and Szankin's networks on Pneumothorax against Mass: the shallow CNN, the same with
# regularisers and with light augmentation, and a frozen EfficientNet-B1.
name: paper2-networks
data:
  format: nih
  root: nih
  labels: [Pneumothorax]
  attributes: [sex]
  image_size: 128
  equalize: false
  single_label: true
  only_findings: [Pneumothorax, Mass]
  split: {test: 0.15, validation: 0.176}
model: {name: shallow}
train: {optimizer: adam, learning_rate: 1.0e-4, weight_decay: 0, schedule: constant, epochs: 10, patience: null}
threshold: {rule: fixed, value: 0.5}
methods:
  - {method: baseline, name: shallow}
  - method: baseline
    name: regularised
    settings: &regularisers {model.dropout: 0.2, model.l1: 1.0e-5, model.l2: 1.0e-4, model.activity_l2: 1.0e-5}
  - {method: jitter, name: regularised+jitter, settings: *regularisers}
  - method: jitter
    name: transfer
    settings:
      model.name: efficientnet_b1
      model.frozen: true
      model.hidden: [1024]
      model.l2: 0.01
      model.dropout: 0.2
      train.learning_rate: 1.0e-5
seeds: [0, 1, 2]
audit:
  primary: {metric: auroc}
