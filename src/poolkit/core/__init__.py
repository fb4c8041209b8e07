"""Descriptions of tensors, work and errors, and the exchange of arrays with other libraries."""
