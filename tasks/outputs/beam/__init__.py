"""The jobs of preparing and caching as Apache Beam pipelines. Only this package imports Beam."""
