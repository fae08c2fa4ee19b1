// From the camera's lines to the network's tiles. They must agree with stemline/belt/strip.py, the reference.
//
// Here and in kernels.cu, which follows this text, every kernel is a flat list of independent threads,
// and no result depends on the order in which they run. The constants in capitals come from kernels.py.

static __device__ int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

static __device__ int within(int value, int low, int high) { return value < low ? low : value > high ? high : value; }

// One thread a pixel, from line `first` of the mosaic on. It is bilinear, and the border repeats what lies inside it.
extern "C" __global__ void debayer(int threads, const unsigned char* mosaic, int width, int lines, int first,
                                   int red_x, int red_y, unsigned char* bgr) {
    const int at = thread_number();
    if (at >= threads) return;
    const int x = within(at % width, 1, width - 2), y = within(first + at / width, 1, lines - 2);
    const unsigned char* site = mosaic + (size_t)y * width + x;
    const int beside = site[-1] + site[1], over = site[-width] + site[width];
    const int corners = site[-width - 1] + site[-width + 1] + site[width - 1] + site[width + 1];
    const bool red_line = y % 2 == red_y, green = (x % 2 == red_x) != red_line;
    unsigned char* out = bgr + (size_t)at * 3;
    out[red_line ? 2 : 0] = green ? (beside + 1) / 2 : site[0];
    out[1] = green ? site[0] : (beside + over + 2) / 4;
    out[red_line ? 0 : 2] = green ? (over + 1) / 2 : (corners + 2) / 4;
}

// One thread a scaled pixel, in lines that are padded to at least a tile.
// The camera's lines start `skipped` lines into a chunk, and the scaled ones `first` lines into it.
// A row of taps is the first source line or column, and then a weight for each. `flat` is dark and gain by channel.
extern "C" __global__ void scale(int threads, const unsigned char* raw, int raw_width, int channels, int is_rgb,
                                 int raw_lines, int skipped, int first, int lines_in, int lines_out, int width,
                                 const float* down, int down_taps, const float* across, int across_taps,
                                 const float* flat, unsigned char* scaled) {
    const int at = thread_number(), padded = width < TILE_PX ? TILE_PX : width;
    if (at >= threads) return;
    const int x = at % padded, y = first + at / padded;
    unsigned char* out = scaled + (size_t)at * 3;
    if (x >= width) {
        out[0] = out[1] = out[2] = PADDING;
        return;
    }
    down += y % lines_out * (1 + down_taps);
    across += x * (1 + across_taps);
    const int top = y / lines_out * lines_in + (int)down[0] - skipped, left = (int)across[0];
    float sums[3] = {};
    for (int row = 0; row < down_taps; ++row) {
        const unsigned char* line = raw + (size_t)within(top + row, 0, raw_lines - 1) * raw_width * channels;
        for (int column = 0; column < across_taps; ++column) {
            const unsigned char* pixel = line + within(left + column, 0, raw_width - 1) * channels;
            const float weight = down[1 + row] * across[1 + column];
            for (int channel = 0; channel < 3; ++channel) sums[channel] += weight * pixel[channels == 3 ? channel : 0];
        }
    }
    for (int channel = 0; channel < 3; ++channel) {
        const float lit = fmaxf(floorf(sums[is_rgb ? 2 - channel : channel] + 0.5f) - flat[x * 6 + channel], 0);
        out[channel] = (unsigned char)fminf(rintf(lit * flat[x * 6 + 3 + channel]), 255);
    }
}

// One thread for four bytes. `starts` holds the address of each line of each tile.
extern "C" __global__ void cut_tiles(int threads, const unsigned char* const* starts, unsigned* tiles) {
    const int at = thread_number(), words = TILE_PX * 3 / 4;
    if (at >= threads) return;
    const unsigned char* from = starts[at / words] + at % words * 4;
    tiles[at] = from[0] | from[1] << 8 | from[2] << 16 | (unsigned)from[3] << 24;
}

