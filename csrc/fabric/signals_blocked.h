// A thread that starts meanwhile inherits the mask, and so leaves all signals to the host's own.
#pragma once

#include <pthread.h>
#include <signal.h>

namespace hl {

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

}  // namespace hl
