/** Why a request gets no answer, in words for whoever is at the page. */
export class Problem extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}
