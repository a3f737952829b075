import { Budget, MEMORY_USES, type MemoryUse } from "../../../src/platform/budget.js";

export interface BudgetObserver {
  onCount(budget: Budget, use: MemoryUse, useBytes: number): void;
  onRefusal(): void;
}

/** Tells of every draw and every refusal. */
export class ObservedBudget extends Budget {
  observer: BudgetObserver | undefined;

  override admits(bytes?: number): boolean {
    const isAdmitted = super.admits(bytes);
    if (!isAdmitted) this.observer?.onRefusal();
    return isAdmitted;
  }

  override count(use: number, bytes: number): void {
    super.count(use, bytes);
    this.observer?.onCount(this, MEMORY_USES[use]!, this.totalOf(use));
  }
}
