/* Every algorithm for small matrices. The entry points are cholesky, solve, eigh, svd and any_qr.
 */
#include "algo/small/lanes.h"

#include "algo/small/cholesky.h"
#include "algo/small/householder.h"
#include "algo/small/lu.h"
#include "algo/small/qr_iteration.h"

#include "algo/small/reflectors.h"
#include "algo/small/solve.h"
#include "algo/small/spectral.h"
