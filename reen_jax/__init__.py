"""Tunes a camera ISP's settings through a learned, differentiable proxy."""
