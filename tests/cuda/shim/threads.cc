/* A block's threads, as fibres that take turns. */
#include "shim.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <vector>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim; // NOLINT(cert-err58-cpp)

namespace shim {
namespace {

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = (128 << 10) + 320 /* apart in the cache */ };

#ifdef __x86_64__
/* swapcontext makes a system call, and there are millions of turns. */
using context = void *;
extern "C" void shim_switch(context *from, const context *to);
asm(".pushsection .text\n"
    "shim_switch:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "pop %rax; jmp *%rax\n"
    ".popsection");

void prepare(context *c, char *stack, void (*body)()) {
    void **top = reinterpret_cast<void **>(stack + STACK_BYTES) - 8;
    top[6] = reinterpret_cast<void *>(body);
    *c = top;
}
#else
using context = ucontext_t;
void shim_switch(context *from, const context *to) { swapcontext(from, to); }

void prepare(context *c, char *stack, void (*body)()) {
    getcontext(c);
    c->uc_stack = {stack, 0, STACK_BYTES};
    makecontext(c, body, 0);
}
#endif

enum { AT_END = -2, AT_BARRIER = -1 }; /* or a warp's operation */

struct fibre {
    context saved;
    bool started, has_turn;
    uint3 index;
    unsigned number, exchanges;
    int waits_at;
    std::vector<std::pair<void *, const void *>> copies;
};

struct machine { // NOLINT(cert-msc32-c,cert-msc51-cpp): the same shuffles on every run
    context scheduler;
    fibre fibres[MOST_THREADS], *running;
    offer offers[2][MOST_THREADS]; /* a quick lane may offer again while others still read */
    char *stacks, *shared;
    size_t shared_bytes;
    const std::function<void()> *kernel;
    std::minstd_rand chance;
};

machine m; // NOLINT(cert-err58-cpp)

void pause(int place) {
    m.running->waits_at = place;
    shim_switch(&m.running->saved, &m.scheduler);
}

void body() {
    for (;;) {
        m.running->has_turn = false;
        (*m.kernel)();
        require(m.running->has_turn, "every thread must await its turn");
        require(m.running->copies.empty(), "a thread ended before its copies landed");
        pause(AT_END);
    }
}

/* Until the block's next barrier, or the end; gives which. */
int run_warp(fibre *lanes) {
    const unsigned turn = m.chance() % WARP;
    do {
        for (unsigned i = 0; i < WARP; i++) {
            m.running = &lanes[i ^ turn];
            threadIdx = m.running->index;
            shim_switch(&m.scheduler, &m.running->saved);
        }
        for (unsigned i = 1; i < WARP; i++)
            require(lanes[i].waits_at == lanes->waits_at, "a warp's lanes must meet at one place");
    } while (lanes->waits_at >= 0);
    return lanes->waits_at;
}

void run_block(std::vector<unsigned> &warps) {
    memset(m.shared, 0xFF, m.shared_bytes);
    for (int place = AT_BARRIER; place == AT_BARRIER;) {
        std::shuffle(warps.begin(), warps.end(), m.chance);
        place = run_warp(&m.fibres[size_t{warps[0]} * WARP]);
        for (size_t i = 1; i < warps.size(); i++)
            require(run_warp(&m.fibres[size_t{warps[i]} * WARP]) == place,
                    "all of a block's warps must reach a barrier");
    }
}

std::vector<unsigned> counting(size_t count) {
    std::vector<unsigned> all(count);
    std::iota(all.begin(), all.end(), 0);
    return all;
}

} // namespace

void require(bool rule_holds, const char *rule) {
    if (rule_holds) return;
    fprintf(stderr, "CUDA shim: %s\n", rule);
    abort();
}

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &kernel) {
    const unsigned threads = block.x * block.y * block.z;
    require(threads % WARP == 0, "the shim runs whole warps only");
    if (!m.stacks)
        m.stacks = static_cast<char *>(mmap(nullptr, size_t{STACK_BYTES} * MOST_THREADS,
                                            PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    m.shared = static_cast<char *>(malloc(shared_bytes + !shared_bytes));
    require(m.stacks != MAP_FAILED && m.shared, "the host is out of memory");
    m.shared_bytes = shared_bytes;
    m.kernel = &kernel;
    gridDim = grid;
    blockDim = block;
    for (unsigned i = 0; i < threads; i++) {
        fibre &f = m.fibres[i];
        if (!f.started) prepare(&f.saved, m.stacks + size_t{i} * STACK_BYTES, body);
        f.started = true;
        f.number = i;
        f.index = {i % block.x, i / block.x % block.y, i / block.x / block.y};
    }
    std::vector<unsigned> warps = counting(threads / WARP),
                          blocks = counting(size_t{grid.x} * grid.y * grid.z);
    std::shuffle(blocks.begin(), blocks.end(), m.chance);
    for (const unsigned b : blocks) {
        blockIdx = {b % grid.x, b / grid.x % grid.y, b / grid.x / grid.y};
        run_block(warps);
    }
    free(m.shared);
}

void *shared_memory() {
    require(m.shared_bytes, "the launch gave no shared memory");
    return m.shared;
}

bool is_shared(const void *pointer, size_t bytes) {
    const char *at = static_cast<const char *>(pointer);
    return at >= m.shared && at + bytes <= m.shared + m.shared_bytes;
}

void await_turn() { m.running->has_turn = true; }
void block_barrier() { pause(AT_BARRIER); }

/* The old contents may be gone at once, and the new ones come last. */
void copy_later(void *to, const void *from) {
    memset(to, 0xFF, 16);
    m.running->copies.emplace_back(to, from);
}

void land_copies() {
    for (const auto &[to, from] : m.running->copies)
        from ? memcpy(to, from, 16) : memset(to, 0, 16);
    m.running->copies.clear();
}

unsigned lane() { return m.running->number % WARP; }

const offer *exchange(int operation, const offer &own) {
    fibre *f = m.running;
    offer *all = m.offers[f->exchanges++ % 2];
    all[f->number] = own;
    pause(operation);
    return all + (f->number - lane());
}

} // namespace shim
