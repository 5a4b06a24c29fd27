"""Train a codebook on embeddings, store it, and use it as the cells of a search index.

The embeddings are latent semantic vectors of the paragraphs of Python's language reference.
"""

from pydoc_data.topics import topics

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from briskmeans import KMeans

paragraphs = sorted({part for page in topics.values() for part in page.split("\n\n") if len(part) > 150})
embedder = make_pipeline(TfidfVectorizer(stop_words="english"), TruncatedSVD(96, random_state=0))
embeddings = embedder.fit_transform(paragraphs).astype(np.float32)

trained = KMeans(32, metric="cosine", random_state=0).fit(embeddings)
np.save("codebook.npy", trained.cluster_centers_)

# Later, and perhaps elsewhere:
codebook = KMeans.from_centers(np.load("codebook.npy"), metric="cosine")
cells, distances = codebook.nearest(embeddings)
print(f"{len(cells)} embeddings in 32 cells, at a mean cosine distance of {distances.mean():.2f}")

query = embedder.transform(["set a breakpoint in the debugger"])
members = np.flatnonzero(cells == codebook.predict(query)[0])
best = members[KMeans.from_centers(embeddings[members], metric="cosine").predict(query)[0]]
print(f"Of the {len(members)} paragraphs in the query's cell, the nearest is:\n{paragraphs[best]}")
