# Synthetic chest X-rays with a planted shortcut: in training, 80% of men and 20% of women have an
# opacity, and sex is visible. In test, sex and opacity are independent.
name: demo
data:
  format: phantom
  labels: [Opacity, Nodule]
  attributes: [sex]
  image_size: 64
  equalize: false
  phantom: {train: 1500, validation: 1200, test: 3000}
model: {name: small}
train: {epochs: 8, batch_size: 64, learning_rate: 1.0e-2}
methods: [baseline, augment, reweigh, recommended]
seeds: [0, 1, 2, 3, 4]
audit: {margin: 0.1}
