# What OpInfo's samples may not do. scripts/refusal_tables.py makes docs/refusals.md from this.
#
# A refusal is allowed if it contains `says`. `dtypes`, `variant` and `route` narrow a row to those
# trials. Under `finite`, `arguments` are the positions that get no NaN or infinity, in all samples
# or in those that set the keyword `when`.

operators:
  - entries: embedding embedding_bag
    says: max_norm
    reason: It rewrites the weight in place
  - entries: batch_norm
    says: It needs channels
    reason: One sample is an empty vector, with no dimension of channels
  - entries: batch_norm scaled_dot_product_attention
    says: inference mode only
    reason: Training and dropout are out of scope
  - entries: interpolate
    says: weights for uint8
    dtypes: uint8
    reason: Bilinear and bicubic weights for uint8 need float64. A model from torch may use them

models:
  - entries: >-
      bincount double empty_like F.softmin.with_dtype float_power full_like log_softmax.with_dtype
      new_empty new_empty_strided new_full new_ones new_zeros ones_like rand_like randint
      randint_like randn_like softmax.with_dtype to zeros_like
    says: float64
    reason: >-
      Calls that take or give float64, unless the device is opened with `float64_as_float32=True`
  - entries: linalg.matrix_rank logspace.tensor_overload
    says: float64
    reason: torch decomposes them into float64, which needs the same option
  - entries: linspace.tensor_overload
    says: float64
    dtypes: int64 int32 int16 int8 uint8
    reason: The same, for integer results
  - entries: cdouble chalf F.silu.complex imag istft view_as_real
    says: torch.complex
    reason: complex32 and complex128 tensors
  - entries: complex view_as_complex
    says: torch.complex32
    dtypes: float16
    reason: The same, made of float16
  - entries: linalg.eig linalg.eigvals
    says: no complex form
    reason: Eigenvalues
  - entries: >-
      hash_tensor sparse.mm.reduce sparse.sampled_addmm to_sparse torch._scaled_mm
      torch._scaled_mm_v2
    says: a tensor of torch.
    reason: Sparse, float8 and uint64 tensors
  - entries: unique unique_consecutive
    says: It takes no dim
    reason: Unique slices, with `dim`
  - entries: masked_select
    says: "u0 = "
    reason: >-
      A mask with more true elements than the input has elements, which breaks the bound that torch
      traces. Expand the input first
  - entries: F.instance_norm
    says: aten.copy_
    reason: Updating the running statistics
  - entries: F.embedding F.embedding_bag
    says: embedding_renorm
    reason: "`max_norm`, which rewrites the weight in place"
  - entries: as_strided.partial_views
    says: contiguous clone
    reason: Strides into the memory around a view
  - entries: F.fractional_max_pool2d F.fractional_max_pool3d F.rrelu pca_lowrank svd_lowrank
    says: operators are unsupported
    reason: Randomized layers and factorizations with no kernel
  - entries: >-
      cholesky cholesky_inverse cholesky_solve geqrf linalg.cholesky linalg.cholesky_ex linalg.cond
      linalg.det linalg.eigh linalg.eigvalsh linalg.householder_product linalg.inv linalg.inv_ex
      linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve linalg.lu linalg.lu_factor
      linalg.lu_factor_ex linalg.lu_solve linalg.matrix_rank linalg.matrix_rank.hermitian
      linalg.pinv linalg.pinv.hermitian linalg.pinv.singular linalg.qr linalg.slogdet linalg.solve
      linalg.solve_ex linalg.solve_triangular linalg.svd linalg.svdvals linalg.tensorinv
      linalg.tensorsolve logdet lu lu_solve lu_unpack matrix_exp norm.nuc ormqr pinverse qr svd
      triangular_solve
    says: operators are unsupported
    reason: Matrix factorizations and what needs them, and `matrix_exp`
  - entries: linalg.matrix_norm linalg.norm linalg.norm.subgradients_at_zero
    says: _linalg_svd
    reason: Spectral and nuclear norms
  - entries: linalg.matrix_power
    says: linalg_inv_ex
    reason: Negative powers
  - entries: histogram histogramdd mode
    says: There is no kernel
    reason: Modes, and histograms other than `histc` and `bincount`
  - entries: >-
      digamma erfinv i0 igamma igammac lgamma mvlgamma.mvlgamma_p_1 mvlgamma.mvlgamma_p_3
      mvlgamma.mvlgamma_p_5 polygamma.polygamma_n_0 polygamma.polygamma_n_1 polygamma.polygamma_n_2
      polygamma.polygamma_n_3 polygamma.polygamma_n_4 signal.windows.kaiser special.airy_ai
      special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1
      special.chebyshev_polynomial_t special.chebyshev_polynomial_u special.chebyshev_polynomial_v
      special.chebyshev_polynomial_w special.erfcx special.hermite_polynomial_h
      special.hermite_polynomial_he special.i0e special.i1 special.i1e special.laguerre_polynomial_l
      special.legendre_polynomial_p special.log_ndtr special.modified_bessel_i0
      special.modified_bessel_i1 special.modified_bessel_k0 special.modified_bessel_k1 special.ndtri
      special.polygamma.special_polygamma_n_0 special.scaled_modified_bessel_k0
      special.scaled_modified_bessel_k1 special.shifted_chebyshev_polynomial_t
      special.shifted_chebyshev_polynomial_u special.shifted_chebyshev_polynomial_v
      special.shifted_chebyshev_polynomial_w special.spherical_bessel_j0 special.zeta
    says: operators are unsupported
    reason: Special functions with no kernel
  - entries: angle copysign frexp gcd lcm nextafter signbit
    says: operators are unsupported
    reason: Other elementwise functions with no kernel
  - entries: cummax cummin logcumsumexp
    says: operators are unsupported
    reason: Scans other than `cumsum` and `cumprod`
  - entries: F.conv1d F.conv2d
    says: empty
    variant: empty
    reason: A channel dimension of size 0
  - entries: F.pad.circular
    says: negative
    variant: dynamic
    route: backend
    reason: An integer argument that is dynamic and negative
  - entries: >-
      _segment_reduce.lengths _segment_reduce.offsets _unsafe_masked_index
      _unsafe_masked_index_put_accumulate resize_as_
    says: operators are unsupported
    reason: They have no kernel, and no decomposition into ours
  - entries: resize_
    says: aten.resize
    variant: empty
    reason: Growing a tensor
  - entries: F.linear_cross_entropy.chunked F.linear_cross_entropy.chunked_none
    says: Nothing serves it
    reason: The chunked form, which is a custom operator

untraced:
  - entries: allclose corrcoef cov equal F.gaussian_nll_loss
    reason: They return, or branch on, a Python value that is read from a tensor
  - entries: >-
      combinations F.ctc_loss F.one_hot linalg.lstsq linalg.lstsq.grad_oriented narrow tensor_split
    reason: Calls in which a tensor's values decide a size or an offset
  - entries: sparse.mm.reduce sparse.sampled_addmm to_sparse
    route: backend
    reason: Sparse tensors
  - entries: >-
      F.linear_cross_entropy.chunked F.linear_cross_entropy.chunked_none resize_ resize_as_
      torch._scaled_mm_v2
    route: backend
    reason: Dynamo breaks the graph there, which `fullgraph=True` forbids

finite:
  - entries: F.scaled_dot_product_attention
    arguments: [2]
    reason: >-
      The values. An infinity times a tiny weight is NaN in eager's flash kernel, which rounds the
      weight to 0, and infinite in its math kernel
  - entries: F.scaled_dot_product_attention
    arguments: [0, 1]
    when: is_causal
    reason: >-
      The queries and keys, with `is_causal`. A masked score of NaN or +inf reaches the result of
      eager's math kernel, and not that of its flash kernel or ours
  - entries: >-
      F.max_unpool1d F.max_unpool2d F.max_unpool3d F.max_unpool1d.grad F.max_unpool2d.grad
      F.max_unpool3d.grad
    arguments: [0]
    reason: >-
      The input. Values that share an index must stay equal, since any of them may be written last
  - entries: >-
      fft.fft fft.fft2 fft.fftn fft.hfft fft.hfft2 fft.hfftn fft.ifft fft.ifft2 fft.ifftn fft.ihfft
      fft.ihfft2 fft.ihfftn fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn stft
    arguments: [0, window]
    reason: The input. Which parts of its spectrum are NaN or infinite depends on the algorithm
  - entries: prod
    arguments: [0]
    reason: The input. Whether a product underflows before it meets an infinity depends on the order
  - entries: native_group_norm native_layer_norm
    arguments: [0]
    reason: >-
      The input. Eager's mean of a row with an infinity is infinite or NaN according to the CPU's
      vector width. Ours is NaN

nonempty:
  - entries: F.multilabel_margin_loss
    reason: Eager's mean of an empty batch is uninitialized memory. Ours is NaN
  - entries: F.pixel_unshuffle
    reason: >-
      Eager returns an empty input with its shape unchanged. Ours has the shape that torch traces
