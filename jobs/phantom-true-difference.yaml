# What `recommended` costs when the difference in prevalence is real: here it holds in the test split too.
name: phantom-true-difference
data:
  format: phantom
  labels: [Opacity, Nodule]
  attributes: [sex]
  image_size: 64
  equalize: false
  phantom: {train: 1500, validation: 1200, test: 3000, true_difference: true, seed: 2}
model: {name: small}
train: {epochs: 8, batch_size: 64, learning_rate: 1.0e-2}
methods: [baseline, recommended]
seeds: [0, 1, 2, 3, 4]
