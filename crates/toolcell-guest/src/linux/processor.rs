//! What `threads.rs` needs of the processor's architecture.

pub use architecture::*;

#[cfg(target_arch = "x86_64")]
mod architecture {
    use std::arch::asm;

    pub const RSEQ_SIGNATURE: u32 = 0x5305_3053;

    pub fn thread_pointer() -> usize {
        let pointer;
        // SAFETY: a thread's control block begins with its own address.
        unsafe { asm!("mov {}, fs:0", out(reg) pointer) };
        pointer
    }

    /// # Safety
    ///
    /// `frame` must be the address of the context in a signal frame that no thread uses.
    pub unsafe fn return_from_signal(frame: usize) -> ! {
        let call = libc::SYS_rt_sigreturn;
        // SAFETY: the caller says so.
        unsafe { asm!("mov rsp, {}", "syscall", in(reg) frame, in("rax") call, options(noreturn)) }
    }
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    use std::arch::asm;

    pub const RSEQ_SIGNATURE: u32 = 0xd428_bc00;

    pub fn thread_pointer() -> usize {
        let pointer;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer) };
        pointer
    }

    /// # Safety
    ///
    /// `frame` must be the address of the `siginfo_t` in a signal frame that no thread uses.
    pub unsafe fn return_from_signal(frame: usize) -> ! {
        let call = libc::SYS_rt_sigreturn;
        // SAFETY: the caller says so.
        unsafe { asm!("mov sp, {}", "svc 0", in(reg) frame, in("x8") call, options(noreturn)) }
    }
}
