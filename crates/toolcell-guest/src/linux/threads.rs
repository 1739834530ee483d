//! Takes a process's threads along into its fork, which by itself has only the calling one.
//!
//! Each other thread is *parked* in a signal handler, so its registers, its signal mask and its
//! alternate stack lie in the signal frame on its own stack. The fork inherits that memory. To
//! restart a thread there, a new one is made on the same stack and returns from that frame.
//!
//! Invariants:
//!
//! 1. A parked thread may hold any lock, `malloc`'s too. While a [`Parked`] exists, its owner must
//!    not allocate, free, lock or call Python, in either process.
//! 2. No fork handler may run, as each lock is still held by the thread that held it.
//! 3. Only a running thread can start another. So once the number of parked threads equals the
//!    kernel's count of the others, all are parked, also those that started meanwhile.
//! 4. A thread's [`Record`] lies in its handler's frame, and is valid until the gate opens.
//! 5. glibc's own note of a restarted thread's id stays the old one, because that is the owner of any
//!    recursive, robust or write lock that the thread holds. `pthread_kill` therefore misses it. The
//!    main thread holds no such lock here, and its id is renewed.
//!
//! As any handled signal does, this one makes a system call start over, end early or fail with EINTR.

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use rustix::thread::futex::{self, Flags, Timespec};
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};
use toolcell_protocol::Pid;

use super::{check, processor};

/// glibc keeps this signal for `setuid`, and lets no library block it.
const PARK: c_int = 33;
/// A thread may be in a system call that no signal interrupts, or wait for a processor.
const PATIENCE: Duration = Duration::from_secs(3);
const OPEN: u32 = 0;
const CLOSED: u32 = 1;

static GATE: AtomicU32 = AtomicU32::new(OPEN);
/// The threads in the handler, and those of them that have added their record to the list.
static INSIDE: AtomicU32 = AtomicU32::new(0);
static PARKED: AtomicU32 = AtomicU32::new(0);
static LAST_RECORD: AtomicPtr<Record> = AtomicPtr::new(null_mut());
static GLIBCS_HANDLER: AtomicUsize = AtomicUsize::new(0);
static LAYOUT: LazyLock<Layout> = LazyLock::new(Layout::find);

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut libc::ucontext_t);

/// Where glibc keeps a thread's data. It differs between versions, so it is looked up at run time.
struct Layout {
    /// The offset of the thread's id from its `pthread_t`.
    id: Option<usize>,
    /// The offset of the restartable sequence area from the thread pointer, and its size.
    rseq: Option<(isize, u32)>,
}

impl Layout {
    fn find() -> Self {
        // SAFETY: each symbol is a constant of the type that it is read as. The first one is for
        // debuggers, and has a field's size, count and offset.
        unsafe {
            let symbol = |name: &std::ffi::CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            let id = symbol(c"_thread_db_pthread_tid").cast::<[u32; 3]>().as_ref();
            let offset = symbol(c"__rseq_offset").cast::<isize>().as_ref();
            let size = symbol(c"__rseq_size").cast::<u32>().as_ref().filter(|size| **size > 0);
            // Before glibc 2.34 there is no such symbol, and the id is the word that an exit clears.
            let cleared = || cleared_at_exit()?.checked_sub(libc::pthread_self() as usize);
            Self {
                id: id.map(|field| field[2] as usize).or_else(cleared),
                rseq: offset.zip(size).map(|(offset, size)| (*offset, 32.max(*size))),
            }
        }
    }
}

fn cleared_at_exit() -> Option<usize> {
    let mut address = 0usize;
    // SAFETY: the request writes one pointer.
    check(unsafe { libc::prctl(libc::PR_GET_TID_ADDRESS, &mut address, 0, 0, 0) }).ok()?;
    Some(address)
}

/// What ties a thread's memory to its kernel task. A fork or a new task has none of it.
#[derive(Clone, Copy)]
struct Registration {
    id: Pid,
    cached_id: *mut Pid,
    /// The word that `pthread_join` waits on.
    cleared_at_exit: usize,
    /// The head of the list of robust mutexes that the thread holds, and the head's size.
    robust_list: (*const usize, usize),
}

impl Registration {
    fn of_this_thread(id_offset: usize) -> Self {
        let mut robust_list = (null(), 0);
        // SAFETY: the system call writes a pointer and a size.
        let cached_id = unsafe {
            libc::syscall(libc::SYS_get_robust_list, 0, &mut robust_list.0, &mut robust_list.1);
            libc::pthread_self() as usize + id_offset
        };
        let cleared_at_exit = cleared_at_exit().unwrap_or(cached_id);
        Self { id: own_id(), cached_id: cached_id as _, cleared_at_exit, robust_list }
    }

    fn apply_to_this_thread(&self) {
        // SAFETY: the thread that this one continues had registered the same addresses.
        unsafe {
            libc::syscall(libc::SYS_set_tid_address, self.cleared_at_exit);
            libc::syscall(libc::SYS_set_robust_list, self.robust_list.0, self.robust_list.1);
        }
    }
}

fn own_id() -> Pid {
    gettid().as_raw_pid() as Pid
}

/// What a parked thread needs to be restarted, beside its signal frame.
struct Record {
    earlier: *mut Record,
    registration: Registration,
    /// The stack pointer with which `rt_sigreturn` finds the signal frame.
    frame: usize,
    thread_pointer: usize,
    errno: c_int,
    name: [u8; 16],
    processors: Option<CpuSet>,
}

extern "C" fn park(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes a valid frame. The record outlasts the wait, and `prctl` writes at
    // most 16 bytes.
    unsafe {
        if (*info).si_code != libc::SI_USER {
            let glibcs = std::mem::transmute::<usize, Option<Handler>>(GLIBCS_HANDLER.load(SeqCst));
            return glibcs.into_iter().for_each(|handler| handler(signal, info, context));
        }
        let mut record = Record {
            errno: *libc::__errno_location(),
            earlier: null_mut(),
            registration: Registration::of_this_thread(LAYOUT.id.unwrap_or(0)),
            frame: if cfg!(target_arch = "x86_64") { context as usize } else { info as usize },
            thread_pointer: processor::thread_pointer(),
            name: [0; 16],
            processors: sched_getaffinity(None).ok(),
        };
        libc::prctl(libc::PR_GET_NAME, &mut record.name);
        let record = &raw mut record;
        INSIDE.fetch_add(1, SeqCst);
        if GATE.load(SeqCst) == CLOSED {
            (*record).earlier = LAST_RECORD.swap(record, SeqCst);
            PARKED.fetch_add(1, SeqCst);
            futex::wake(&PARKED, Flags::PRIVATE, 1).ok();
        }
        pass_gate((*record).errno);
    }
}

fn pass_gate(errno: c_int) {
    while GATE.load(SeqCst) == CLOSED {
        futex::wait(&GATE, Flags::PRIVATE, CLOSED, None).ok();
    }
    INSIDE.fetch_sub(1, SeqCst);
    // SAFETY: it is this thread's own variable.
    unsafe { *libc::__errno_location() = errno };
}

/// The start of a restarted thread. It has the old one's thread pointer, and every signal blocked.
extern "C" fn continue_thread(record: *mut c_void) -> c_int {
    // SAFETY: the record and the signal frame lie above the part of the stack that this uses.
    unsafe {
        let record = &*record.cast::<Record>();
        record.registration.apply_to_this_thread();
        libc::prctl(libc::PR_SET_NAME, &record.name);
        record.processors.map(|processors| sched_setaffinity(None, &processors));
        if let Some((offset, size)) = LAYOUT.rseq {
            let area = record.thread_pointer.wrapping_add_signed(offset);
            libc::syscall(libc::SYS_rseq, area, size, 0, processor::RSEQ_SIGNATURE);
        }
        pass_gate(record.errno);
        processor::return_from_signal(record.frame)
    }
}

/// The kernel's `struct sigaction`. glibc's functions refuse `PARK`, so these use system calls.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

fn replace_action(signal: c_int, new: Option<&Action>) -> Action {
    let (new, mut old) = (new.map_or(null(), std::ptr::from_ref), Action::default());
    // SAFETY: it reads and writes one structure each.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &mut old, 8) };
    old
}

fn replace_mask(new: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: it reads and writes one set each.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &new, &mut old, 8) };
    old
}

/// The sandbox does not let a process list its threads, but the folder's link count tells how many.
fn count_others() -> io::Result<u32> {
    Ok((rustix::fs::stat(c"/proc/self/task")?.st_nlink as u32).saturating_sub(3))
}

/// While it exists, the main thread runs alone and has every signal blocked. Dropping it lets the
/// others go on.
pub struct Parked {
    main: Registration,
    mask: u64,
    /// The action that `park` has replaced, if there are other threads.
    glibcs_action: Option<Action>,
    /// It has room for the restarted threads.
    new_ids: Vec<(Pid, Pid)>,
}

impl Parked {
    /// The main thread must call it. It fails with `TimedOut` if a thread does not stop.
    pub fn all() -> io::Result<Self> {
        let main = Registration::of_this_thread(LAYOUT.id.ok_or(io::ErrorKind::Unsupported)?);
        let others = count_others()? as usize;
        let new_ids = Vec::with_capacity(2 * others + 16);
        let mut parked = Self { main, mask: replace_mask(!0), glibcs_action: None, new_ids };
        LAST_RECORD.store(null_mut(), SeqCst);
        if others > 0 {
            parked.park_others()?;
        }
        Ok(parked)
    }

    fn park_others(&mut self) -> io::Result<()> {
        let began = Instant::now();
        let wait = |seen| {
            let moment = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
            futex::wait(&PARKED, Flags::PRIVATE, seen, Some(&moment)).ok();
            if began.elapsed() < PATIENCE { Ok(()) } else { Err(io::ErrorKind::TimedOut) }
        };
        // A thread that has not yet left from the last time would stay, with no record.
        while INSIDE.load(SeqCst) > 0 {
            wait(PARKED.load(SeqCst))?;
        }
        PARKED.store(0, SeqCst);
        GATE.store(CLOSED, SeqCst);

        // x86-64 needs glibc's restorer, which any action that glibc has set names.
        const SA_RESTORER: u64 = 0x0400_0000;
        let any = replace_action(libc::SIGXFSZ, None);
        let flags = (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK) as u64;
        let flags = flags | any.flags & SA_RESTORER;
        let action = Action { handler: park as Handler as usize, flags, mask: !0, ..any };
        let glibcs = self.glibcs_action.insert(replace_action(PARK, None));
        GLIBCS_HANDLER.store(glibcs.handler, SeqCst);
        replace_action(PARK, Some(&action));

        // The signals queue, and each goes to some thread that is not parked yet.
        let mut sent = 0;
        loop {
            let (parked, others) = (PARKED.load(SeqCst), count_others()?);
            if parked == others {
                return Ok(());
            }
            while sent < others {
                // SAFETY: it signals this process.
                check(unsafe { libc::kill(libc::getpid(), PARK) })?;
                sent += 1;
            }
            wait(parked)?;
        }
    }

    pub fn has_threads(&self) -> bool {
        !LAST_RECORD.load(SeqCst).is_null()
    }

    /// In the fork: starts the threads again, which stay parked.
    pub fn restart(&mut self) -> io::Result<()> {
        const FLAGS: c_int = libc::CLONE_VM
            | libc::CLONE_FS
            | libc::CLONE_FILES
            | libc::CLONE_SIGHAND
            | libc::CLONE_THREAD
            | libc::CLONE_SYSVSEM
            | libc::CLONE_SETTLS;
        self.main.apply_to_this_thread();
        // SAFETY: it lies in this thread's own structure.
        unsafe { *self.main.cached_id = own_id() };
        self.new_ids.push((self.main.id, own_id()));
        let mut next = LAST_RECORD.load(SeqCst);
        // SAFETY: the gate is closed, so the records are valid.
        while let Some(record) = unsafe { next.as_ref() } {
            let (stack, none) = ((next as usize - 256) & !15, null_mut::<c_void>());
            // SAFETY: the thread never returns into its handler, so its stack is free below the record.
            let id = check(unsafe {
                let pointer = record.thread_pointer;
                libc::clone(continue_thread, stack as _, FLAGS, next.cast(), none, pointer, none)
            })? as Pid;
            if self.new_ids.len() < self.new_ids.capacity() {
                self.new_ids.push((record.registration.id, id));
            }
            next = record.earlier;
        }
        Ok(())
    }

    /// Lets the threads go on, and returns the old and the new id of each that was restarted.
    pub fn release(mut self) -> Vec<(Pid, Pid)> {
        std::mem::take(&mut self.new_ids)
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        if let Some(glibcs) = &self.glibcs_action {
            // A thread that ended meanwhile has left its signal over. Ignoring one discards it.
            replace_action(PARK, Some(&Action { handler: libc::SIG_IGN, ..*glibcs }));
            replace_action(PARK, Some(glibcs));
            GATE.store(OPEN, SeqCst);
            futex::wake(&GATE, Flags::PRIVATE, i32::MAX as u32).ok();
        }
        replace_mask(self.mask);
    }
}

/// Signals a thread of this process by the id that the kernel has for it.
pub fn signal(thread: Pid, signal: c_int) -> io::Result<()> {
    // SAFETY: it takes only integers.
    check(unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, signal) }).map(drop)
}
