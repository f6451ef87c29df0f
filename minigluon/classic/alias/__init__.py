"""What makes `import mxnet` give minigluon. Nothing here loads unless that is asked for."""
