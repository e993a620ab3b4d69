# A template for your own images. `root` holds manifest.csv, with a row per image and the columns
# path, patient, one per label and one per attribute, and optionally split and mask.
name: own-data
data:
  format: table
  root: my-images
  labels: [Pneumonia]
  attributes: [sex, age]
  image_size: 224
model: {name: densenet121}  # add `frozen: true` to embed each image once and fit only a head
train: {epochs: 10, batch_size: 32}
methods: [baseline, augment, recommended]
seeds: [0, 1, 2]
audit: {margin: 0.1}
