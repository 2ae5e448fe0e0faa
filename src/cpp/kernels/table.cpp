// Compiled once for each instruction set. The dispatch table is its only exported symbol.
#include "kernels/base/filter.hpp"
#include "kernels/base/matmul.hpp"
#include "kernels/base/reductions.hpp"
#include "kernels/base/selection.hpp"
#include "kernels/imaging/dilate.hpp"
#include "kernels/imaging/warp.hpp"
#include "kernels/network/c_cells.hpp"
#include "kernels/search/hull.hpp"
#include "kernels/search/subsets.hpp"
#include "kernels/tam/gabor.hpp"
#include "kernels/tam/nodes.hpp"
#include "kernels/tam/sparse_match.hpp"
#include "kernels/text/prototypes.hpp"
#include "kernels/text/sparse_product.hpp"

#define IVNET_QUOTE(text) #text
#define IVNET_NAME(isa) IVNET_QUOTE(isa)

namespace ivnet::IVNET_ISA {

extern constinit const Kernels table{
    .name = IVNET_NAME(IVNET_ISA),
    .lanes = kLanes,
    .panel_width = kPanelWidth,
    .multiply_tiles = multiply_tiles,
    .quantize_row = quantize_row,
    .apply_filters = apply_filters,
    .compute_v_cells = compute_v_cells,
    .compute_s_cells = compute_s_cells,
    .compute_sparse_stage = compute_sparse_stage,
    .compute_dense_stage = compute_dense_stage,
    .warp_image = warp_image,
    .dilate_rows = dilate_rows,
    .lines = {search_subsets<2>, score_each<2>},
    .planes = {search_subsets<3>, score_each<3>},
    .solve_hulls = solve_hulls,
    .pool_contours = pool_contours,
    .tam = {encode_values, normalize_maps, match_sparse, match_nodes, inhibit_node, activate_nodes,
            count_votes, update_node},
    .match_prototypes = match_prototypes,
    .add_weighted_rows = add_weighted_rows,
    .add_outer_product = add_outer_product,
    .apply_adam_step = apply_adam_step,
    .dot = dot,
    .weighted_dot = weighted_dot,
    .squared_distance = squared_distance,
    .reduce_max = reduce_max,
    .find_best_matches = find_best_matches,
    .select_top_k = select_top_k,
    .select_above = select_above,
    .argsort_top_k = argsort_top_k,
    .select_nonzero = select_values<false>,
    .select_positive = select_values<true>,
};

}  // namespace ivnet::IVNET_ISA
