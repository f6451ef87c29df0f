"""The double of `cupy.cuda.driver`."""


class CUDADriverError(RuntimeError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
