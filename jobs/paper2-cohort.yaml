# Kwasniewska and Szankin's exploration of NIH ChestX-ray14: counts by sex, and the mean, deviation,
# difference and eigen-images of each class. `fairscale-ray inspect` gives all of it without training.
name: paper2-cohort
data:
  format: nih
  root: nih
  labels: &nine
    [No Finding, Atelectasis, Cardiomegaly, Effusion, Infiltration, Mass, Nodule, Pneumonia, Pneumothorax]
  attributes: [sex, age]
  image_size: 128
  equalize: false
  single_label: true
  only_findings: *nine
  cap: {No Finding: 10361}
model: {name: shallow}
train: {optimizer: adam, learning_rate: 1.0e-4, weight_decay: 0, schedule: constant}
inspect: {images_per_class: 25, explained_variance: 0.4}
shortcuts: {inspect: true}
