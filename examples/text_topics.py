"""Find topics among the paragraphs of Python's language reference, which ships with Python."""

from pydoc_data.topics import topics

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from briskmeans import KMeans, plot, summarize

paragraphs = sorted({part for page in topics.values() for part in page.split("\n\n") if len(part) > 150})
vectorizer = TfidfVectorizer(stop_words="english", min_df=3, token_pattern=r"\b[a-z]{3,}\b")
model = make_pipeline(vectorizer, KMeans(10, metric="cosine", local_search=10, random_state=0))
model.fit(paragraphs)  # The rows are sparse, and are never made dense.

summary = summarize(model, paragraphs)
for size, terms in zip(summary["size"], summary["description"], strict=True):
    print(f"{size:4} paragraphs: {terms}")
plot.profile(model, paragraphs).figure.savefig("topics.png")
