/* Preloaded, this makes a newer x86 core describe itself to this process as one with AVX2 and nothing later.
 * ONNX Runtime has no setting for that. Linux can make CPUID trap, and the handler answers with fewer features. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp((void *)r[REG_RIP], "\x0f\xa2", 2)) {
        signal(number, SIG_DFL); /* a real fault */
        return;
    }
    unsigned leaf = r[REG_RAX], subleaf = r[REG_RCX], a, b, c, d;
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == 7 && subleaf == 0) b &= ~0xDC230000u, c &= ~0x00005942u, d &= ~0x03C0010Cu; /* AVX-512, GFNI, AMX */
    if (leaf == 7 && subleaf == 1) a = d = 0;                                               /* AVX-VNNI, BF16, AVX10 */
    r[REG_RAX] = a, r[REG_RBX] = b, r[REG_RCX] = c, r[REG_RDX] = d, r[REG_RIP] += 2;
}

__attribute__((constructor)) static void install(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0)) {
        perror("this CPU or kernel cannot trap CPUID");
        exit(1);
    }
}
