"""What to learn: each task's output width, loss, metrics and predictions."""

TASKS = {
    "classification": "zoo.tasks.classification:Classification",
    "regression": "zoo.tasks.regression:Regression",
    "embedding": "zoo.tasks.embedding:Embedding",
    "link": "zoo.tasks.link:Link",
}
