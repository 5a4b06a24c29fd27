"""Find topics among the paragraphs of Python's language reference, which ships with Python."""

from pydoc_data.topics import topics

from sklearn.feature_extraction.text import TfidfVectorizer

from briskmeans import KMeans

paragraphs = sorted({part for page in topics.values() for part in page.split("\n\n") if len(part) > 150})
vectorizer = TfidfVectorizer(stop_words="english", min_df=3, token_pattern=r"\b[a-z]{3,}\b")
X = vectorizer.fit_transform(paragraphs)  # sparse, and never made dense

model = KMeans(10, metric="cosine", n_init=5, random_state=0).fit(X)

words = vectorizer.get_feature_names_out()
for cluster, center in enumerate(model.cluster_centers_):
    print(f"{(model.labels_ == cluster).sum():4} paragraphs:", *words[center.argsort()[::-1][:7]])
