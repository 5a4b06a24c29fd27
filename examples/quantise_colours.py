"""Reduce a photograph to 16 colours. It ships with scikit-learn (danielbuechele, CC BY 2.0)."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from briskmeans import KMeans

photo = load_sample_image("china.jpg")
pixels = photo.reshape(-1, 3)  # uint8, which is read in place

model = KMeans(16, random_state=0).fit(pixels)
palette = model.cluster_centers_.round().astype(np.uint8)
Image.fromarray(palette[model.labels_].reshape(photo.shape)).save("quantised.png")

error = np.sqrt(model.inertia_ / pixels.size)
print(f"{len(pixels):,} pixels in {len(palette)} colours, off by {error:.1f} of 255 (root mean square)")
