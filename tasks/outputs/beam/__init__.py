"""The writer's jobs as Apache Beam pipelines. Only this package imports Beam."""
