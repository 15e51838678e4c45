"""The seqio adapter: the only part of promptmix that imports TensorFlow, seqio or t5."""
