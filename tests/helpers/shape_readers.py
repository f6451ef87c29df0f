"""Functions of a (batch, time, width) array that compute with its sizes, for the exports' tests."""


def attention(F, x):
    batch, time, width = x.shape
    heads = x.reshape((batch, time, 2, -1)).transpose((0, 2, 1, 3)).reshape((batch * 2, time, -1))
    scores = F.batch_dot(heads, heads, transpose_b=True) / (width // 2) ** 0.5
    places = F.arange(time)
    scores = scores - 1e9 * (places.reshape((1, 1, -1)) > places.reshape((1, -1, 1)))
    mixed = F.batch_dot(F.softmax(scores), heads).reshape((batch, 2, time, -1))
    return mixed.transpose((0, 2, 1, 3)).reshape(x.shape)


def filled(F, x):
    batch, time, width = x.shape
    ones = F.broadcast_to(F.ones((1, width)), (batch, time + 1, width))
    return F.concat(x, F.full((batch, 1, width), 3), dim=1) + ones


READING_SHAPES = {
    "attention": attention,
    "fillers": filled,
    "numbers": lambda F, x: x.sum() / x.size + 1 / (x.shape[0] + 2) * (x.shape[1] - x),
    "table": lambda F, x: x + F.sin(F.arange(20)).reshape((1, -1, 1))[:, : x.shape[1]],
    "last": lambda F, x: x[:, x.shape[1] - 1] + x[:, 1 : x.shape[1]].sum(axis=1),
    "offset": lambda F, x: F.arange(x.shape[1], x.shape[1] + x.shape[2]) * x,
}
