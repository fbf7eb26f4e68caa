"""Reads RLDS records with `tf.data` on all cores, and decodes their JPEGs."""

import tensorflow as tf

KEY = "steps/observation/image"


def images(record: tf.Tensor) -> tf.Tensor:
    jpegs = tf.io.parse_single_example(record, {KEY: tf.io.RaggedFeature(tf.string)})[KEY]
    return tf.map_fn(tf.io.decode_jpeg, jpegs, fn_output_signature=tf.uint8)


if __name__ == "__main__":
    records = tf.data.TFRecordDataset(tf.io.gfile.glob("source/*.tfrecord-*"))
    for _ in records.map(images, tf.data.AUTOTUNE):
        pass
