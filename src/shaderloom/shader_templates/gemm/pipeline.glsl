{#
  Walks k a tile at a time. The next tile is fetched into registers while this one, in shared
  memory, is multiplied. With two stages there, one barrier a tile is enough.
#}
void accumulate(uint row, uint column, uint k, uint end) {
    fetch(row, column, k);
    uint side = 0;
    for (k += tile_k; k < end; k += tile_k) {
        stage(side);
        barrier();
        fetch(row, column, k);
        multiply(side);
        if (stages == 1) barrier();
        side = stages - 1 - side;
    }
    stage(side);
    barrier();
    multiply(side);
}
