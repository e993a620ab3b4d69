# A bias planted in real X-rays: training keeps a fifth of the women's No Finding images, so that being
# male predicts being healthy. Validation and test rows are untouched.
name: nih-skewed
data:
  format: nih
  root: nih
  labels: [No Finding, Atelectasis, Cardiomegaly, Effusion, Infiltration, Pneumonia, Pneumothorax]
  attributes: [sex, age]
  image_size: 128
  split: {test: 0.3}
  thin: [{attribute: sex, group: Female, label: No Finding, keep: 0.2}]
model: {name: resnet18}
train: {epochs: 4, batch_size: 32, learning_rate: 1.0e-3}
methods: [baseline, augment, reweigh, adversarial, clahe, prior-offset]
seeds: [0, 1, 2]
audit: {margin: 0.1}
shortcuts: {probe: true}
